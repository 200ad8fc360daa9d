"""The user interfaces: command line, desktop window and web page. Only this package prints or exits the process."""
