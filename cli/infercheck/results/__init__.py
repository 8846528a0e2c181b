"""The versioned result types, and the rules that compare or gate them."""
