"""Matrix products in fp8, with one scale for each row of either factor."""
