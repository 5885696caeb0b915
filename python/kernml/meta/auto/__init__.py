"""SVMs that prepare the data and tune themselves."""
