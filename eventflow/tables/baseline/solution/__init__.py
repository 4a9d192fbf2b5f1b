"""The code that train.py runs. It reads only data/, and writes submission.csv."""
