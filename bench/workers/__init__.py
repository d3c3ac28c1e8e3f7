"""Worker processes: their handles, fork servers, logs and cleanup."""
