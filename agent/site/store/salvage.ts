/** Finds the install records in a store that was set aside as damaged. */
import { existsSync, readFileSync } from 'node:fs';
import { type InstallRecord, installRecord } from '../../api/machine.ts';
import { setAsideFolders, storePath } from './files.ts';

/** A record is a JSON object that begins with its name or UID. Its strings may hold braces, and its grant a target. */
const TEXT = String.raw`(?:"(?:[^"\\\0]|\\.){0,1000}"|[^"{}\0])`;
const TARGET = String.raw`\{${TEXT}{0,2000}\}`;
const GRANT = String.raw`\{(?:${TEXT}|${TARGET}){0,2000}\}`;
const RECORD = new RegExp(String.raw`\{"(?:name|uid)":(?:${TEXT}|${GRANT}){0,4000}\}`, 'g');

/**
 * Searches the bytes of the files, because one bad page can keep SQLite from every row behind it. That also finds
 * older versions of a record, and a forgotten one: a record can only spare a disk.
 */
export function salvageRecords(stateDir: string): [string, InstallRecord][] {
  const files = setAsideFolders(stateDir, 'damaged').flatMap((folder) => [
    storePath(folder),
    `${storePath(folder)}-wal`,
  ]);
  return files
    .filter(existsSync)
    .flatMap((file) => (readFileSync(file, 'latin1').match(RECORD) ?? []).flatMap(parse));
}

function parse(text: string): [string, InstallRecord][] {
  try {
    const row = JSON.parse(Buffer.from(text, 'latin1').toString()) as { name: string };
    return [[row.name, installRecord.parse(row)]];
  } catch {
    // The damage has reached this one.
    return [];
  }
}
