/** Whatever the lab makes is undone by `cleanUp`, which runs after every test file and after the demo. */
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

const pending: (() => unknown)[] = [];

export function defer(undo: () => unknown): void {
  pending.push(undo);
}

/** Undoes the newest first, and goes on past a failure. */
export async function cleanUp(): Promise<void> {
  const errors: unknown[] = [];
  for (let undo = pending.pop(); undo; undo = pending.pop()) {
    try {
      await undo();
    } catch (error) {
      errors.push(error);
    }
  }
  if (errors.length > 0) throw new AggregateError(errors, 'the lab could not clean up');
}

export function tempDir(label: string): string {
  const dir = mkdtempSync(join(tmpdir(), `pxelet-${label}-`));
  defer(() => rmSync(dir, { recursive: true, force: true }));
  return dir;
}
