"""Places test calls, judges them and keeps their results.

The worker and the command `testcall` place them. Pages only ask for them and read the results.
"""
