"""`pipeline batch`: archives of files, on all GPUs of a machine or on a Ray cluster."""
