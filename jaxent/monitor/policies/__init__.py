"""The policies, which select the flows to measure."""
