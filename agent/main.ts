#!/usr/bin/env node
import { codeOf, messageOf } from './base/errors.ts';
import { createProgram } from './cli/program.ts';

// `pxelet get machines | head` is no failure.
process.stdout.on('error', (error) => process.exit(codeOf(error) === 'EPIPE' ? 0 : 1));

try {
  await createProgram().parseAsync();
} catch (error) {
  process.stderr.write(`${messageOf(error).replace(/^/gm, 'error: ')}\n`);
  process.exitCode ||= 1;
}
