"""Many runs from one command, and the comparison of runs. None of it imports torch itself."""
