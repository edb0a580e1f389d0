"""Which method suits a user's data, and how many replicates they need."""
