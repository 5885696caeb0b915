"""The cases of the section `wide`. Each module here but `case` has a generator `cases()`."""
