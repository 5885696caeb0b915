"""The structural SVM."""
