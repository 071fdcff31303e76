"""The `upn` command: thin subcommands, file reading and printing."""
