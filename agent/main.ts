#!/usr/bin/env node
import { codeOf, messageOf } from './lib/errors.ts';
import { createProgram } from './cli/program.ts';

// `pxelet setup | head` is no failure, and no reason to stop half-way.
process.stdout.on('error', (error) => {
  if (codeOf(error) !== 'EPIPE') process.exitCode = 1;
});

try {
  await createProgram().parseAsync();
} catch (error) {
  process.stderr.write(`${messageOf(error).replace(/^/gm, 'error: ')}\n`);
  process.exitCode ||= 1;
}
