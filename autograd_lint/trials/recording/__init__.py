"""Recording a program's calls while it runs, and judging them afterwards. No code runs twice in its process."""
