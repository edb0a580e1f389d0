"""Differential translation from Ribo-seq and RNA-seq counts (Walker et al. 2023)."""
