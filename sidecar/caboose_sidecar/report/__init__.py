"""A report: the page's own code, with the answers that it will ask for, in one HTML file."""
