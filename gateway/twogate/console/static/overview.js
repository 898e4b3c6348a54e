"use strict";

// While the log is being checked, those parts of the page keep themselves current.
async function followWork() {
  while (document.querySelector("[data-under-way]")) {
    await new Promise((resolve) => setTimeout(resolve, 1500));
    const response = await fetch(location.href).catch(() => null);
    if (!response?.ok) return;
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    for (const part of document.querySelectorAll("[data-under-way]")) {
      part.replaceWith(fresh.getElementById(part.id));
    }
  }
}

followWork();
