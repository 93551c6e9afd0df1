"""The training loop, with its dataset assembly, optimizer and knowledge distillation."""
