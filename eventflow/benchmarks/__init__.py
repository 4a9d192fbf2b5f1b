"""A plug-in: suites of runs, and grading and drafting for MLE-bench."""
