/** Finds the records of boxes in a store that was set aside as damaged. A test salvages each released format. */
import { existsSync, readFileSync } from 'node:fs';
import { parseJson } from '../../lib/json.ts';
import { setAsideFolders, storePath } from './files.ts';

/** How a row begins: a box since format 13, and an install record before. */
const START = /\{"(?:id|name|uid)":"/g;
const TOKEN = /"(?:[^"\\\0]|\\.){0,2000}"|[{}\0]/g;
const MAX_ROW_BYTES = 64 * 1024;

/** The JSON object that begins the text. Its strings may hold braces. */
function objectAt(text: string): unknown {
  let depth = 0;
  for (const { 0: token, index } of text.matchAll(TOKEN)) {
    if (token === '\0') return undefined;
    depth += Number(token === '{') - Number(token === '}');
    if (depth === 0) return parseJson(Buffer.from(text.slice(0, index + 1), 'latin1').toString());
  }
  return undefined;
}

/**
 * Searches the bytes of the files, because one bad page can keep SQLite from every row behind it. That also finds
 * older versions of a row, and a forgotten one: that is safe, since a record can only prevent a wipe. The caller checks each row's shape.
 */
export function salvageRows(stateDir: string): unknown[] {
  const files = setAsideFolders(stateDir, 'damaged').flatMap((folder) => [
    storePath(folder),
    `${storePath(folder)}-wal`,
  ]);
  return files.filter(existsSync).flatMap((file) => {
    const text = readFileSync(file, 'latin1');
    return [...text.matchAll(START)].flatMap(
      ({ index }) => objectAt(text.slice(index, index + MAX_ROW_BYTES)) ?? [],
    );
  });
}
