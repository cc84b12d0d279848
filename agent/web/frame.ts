/** What surrounds every page. The server renders a page whole, so it reads without scripts too; the script only keeps it fresh. */
import { type Content, markup } from './html.ts';
import type { Reply } from './http.ts';
import icon from './icon.svg' with { type: 'text' };
import controlsStyle from './controls.css' with { type: 'text' };
import listStyle from './list.css' with { type: 'text' };
import script from './live.browser.js' with { type: 'text' };
import style from './style.css' with { type: 'text' };

export const FILES = new Map<string, Reply>([
  ['/style.css', { type: 'text/css', body: style + listStyle + controlsStyle }],
  ['/live.js', { type: 'text/javascript', body: script }],
  ['/icon.svg', { type: 'image/svg+xml', body: icon }],
]);

export interface Page {
  /** What the page is about, such as a site. */
  name: string;
  title: string;
  main: Content;
}

interface Surroundings {
  /** Before the name in the header, and at its far end. */
  trail?: Content;
  aside?: Content;
  footer?: Content;
  /** A page that has this refreshes itself, and says this when that fails. */
  silence?: { title: string; advice: Content };
}

export function framed({ name, title, main }: Page, { trail, aside, footer, silence }: Surroundings): Reply {
  const { source } = markup`<!doctype html>
<html lang="en">
  <head>
    <meta charset="utf-8">
    <meta name="viewport" content="width=device-width, initial-scale=1">
    <title>${name}: ${title}</title>
    <link rel="icon" href="icon.svg">
    <link rel="stylesheet" href="style.css">
    <script type="module" src="live.js"></script>
  </head>
  <body>
    <header>
      <img src="icon.svg" alt="" width="24" height="24"><b>pxelet</b>${trail}<span class="site">${name}</span>
      <span class="aside">${aside}<span id="pulse" role="status"></span></span>
    </header>
    <main>${main}</main>
    ${
      silence &&
      markup`<template id="silent" data-title="${name}: ${silence.title}">
      <section id="headline" class="bad" aria-live="polite">
        <h1>${silence.title}</h1>
        <p>This page was last updated at <time></time> UTC. ${silence.advice}</p>
      </section>
    </template>`
    }
    <footer>${footer}</footer>
  </body>
</html>`;
  return { type: 'text/html', body: source };
}
