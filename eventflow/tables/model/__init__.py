"""The saved model, `result/model/`: how it is written, checked and asked."""
