"use strict";

function openLinkedFinding(hash) {
  const target = document.getElementById(hash.slice(1));
  if (target instanceof HTMLDetailsElement) target.open = true;
}

// The clipboard is closed to pages served over plain HTTP, so the command is selected for Ctrl-C first.
async function copyCommand(button) {
  const command = button.previousElementSibling;
  getSelection().selectAllChildren(command);
  try {
    await navigator.clipboard.writeText(command.textContent);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 1500);
}

function switchTheme() {
  const root = document.documentElement;
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
}

document.addEventListener("click", ({ target }) => {
  const link = target.closest("a.mark, .index a");
  if (link) openLinkedFinding(link.hash);
  if (target.matches("button.copy")) copyCommand(target);
  if (target.matches("#theme")) switchTheme();
});
openLinkedFinding(location.hash);
