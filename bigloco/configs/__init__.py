"""What can be asked of each method. It loads no heavy library, so that `--help` is instant."""
