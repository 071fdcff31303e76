"""What a collective is, whoever runs it: its call, its sizes and its right result."""
