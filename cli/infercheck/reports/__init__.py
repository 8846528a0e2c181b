"""Terminal, HTML, Markdown and JUnit views: pure functions of a result."""
