"""The command line: argument parsing and printing only. Nothing outside this package imports it.

Each command imports its libraries when it runs, so that no command pays for another's start-up time.
"""
