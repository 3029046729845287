"""The view model: what a report says, built once and then laid out as text, Markdown or HTML."""
