import { createReadStream } from 'node:fs';
import { readdir, stat } from 'node:fs/promises';
import { join } from 'node:path';
import { reasonOf } from '../errors.ts';
import { decodeText, type Document, parseDocuments } from './documents.ts';
import { checkSize, MAX_FILE_BYTES } from './text.ts';

const STDIN = '-';

/** As `kubectl -f`: a file, `-` for standard input, or a folder's own YAML and JSON files by name. */
export async function readDocuments(target: string): Promise<Document[]> {
  const documents: Document[][] = [];
  for (const file of await filesOf(target)) {
    const name = nameOf(file);
    documents.push(parseDocuments(decodeText(await readBytes(file), name), name));
  }
  return documents.flat();
}

/** A file or, for `-`, standard input. Reading stops at the size limit, so a huge file is never loaded. */
export async function readBytes(file: string): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let size = 0;
  try {
    for await (const chunk of (file === STDIN
      ? process.stdin
      : createReadStream(file)) as AsyncIterable<Buffer>) {
      chunks.push(chunk);
      size += chunk.length;
      if (size > MAX_FILE_BYTES) break;
    }
  } catch (error) {
    throw unreadable(file, error);
  }
  checkSize(size, nameOf(file));
  return Buffer.concat(chunks);
}

async function filesOf(target: string): Promise<string[]> {
  let files: string[];
  try {
    if (target === STDIN || !(await stat(target)).isDirectory()) return [target];
    files = (await readdir(target, { withFileTypes: true }))
      .filter((entry) => !entry.isDirectory() && /\.(json|ya?ml)$/.test(entry.name))
      .map((entry) => join(target, entry.name));
  } catch (error) {
    throw unreadable(target, error);
  }
  if (files.length === 0) throw new Error(`${target}: the folder has no .yaml, .yml or .json file`);
  return files.sort();
}

function nameOf(file: string): string {
  return file === STDIN ? 'stdin' : file;
}

function unreadable(file: string, error: unknown): Error {
  return new Error(`${nameOf(file)}: ${reasonOf(error)}`, { cause: error });
}
