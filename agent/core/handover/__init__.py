"""The hand-over: near a limit, the model is warned, and room is kept for its last reply."""
