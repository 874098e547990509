"""The console: a page in the browser, served from the workstation by a client of the gateway."""
