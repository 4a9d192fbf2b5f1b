"""The code behind train.py and predict.py. It reads only data/."""
