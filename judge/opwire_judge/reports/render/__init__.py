"""A report for each kind of reader: terminal, JSON, JUnit and a web page."""
