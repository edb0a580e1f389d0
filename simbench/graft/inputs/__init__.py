"""Reading a graft experiment from the files that users bring."""
