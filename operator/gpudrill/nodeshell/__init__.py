"""A node's shell, tools and files. Tools read a snapshot and write actions."""
