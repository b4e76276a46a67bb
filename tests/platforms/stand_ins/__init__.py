"""Stand-ins for the four platforms, none of which can run here.

Each reads only the compiled files, and starts each step's exact command in its image as the platform would: as the
image's own user, with the platform's owners, file modes and variables. Each module names the sources of its rules.
None imports Headrace.
"""
