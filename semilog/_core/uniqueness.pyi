# Used only from compiled code.
