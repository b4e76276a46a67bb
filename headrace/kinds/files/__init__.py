"""What the kinds whose examples are files share: finding them, and their labels."""
