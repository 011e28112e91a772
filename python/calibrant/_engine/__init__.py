"""Arrays, calls into the extension, results, stages, pipelines, losses and ranks."""
