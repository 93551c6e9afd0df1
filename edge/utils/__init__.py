"""General-purpose utilities: errors, config files, the file system, processes, the console and web serving."""
