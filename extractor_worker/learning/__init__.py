"""What is learned from labelled cases. Arrays in, a model out; nothing here knows a database."""
