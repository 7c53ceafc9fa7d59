"""Reading the shell scripts in a template, without running them."""
