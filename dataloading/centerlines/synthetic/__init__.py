"""Generated roads and vessels, for the demo and the tests."""
