"""Any kernel against its reference: the gates, the seed search and the diagnosis."""
