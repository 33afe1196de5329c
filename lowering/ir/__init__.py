"""The light graph that stands for torch IR, its builder, and the tensor proxy over that."""
