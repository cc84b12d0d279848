/** Starts a command, and prints the milliseconds until it answers DHCP or ends with success. */
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { keepAsking } from './ask.ts';

const [command, ...args] = process.argv.slice(2);
const answers = new EventTarget();
await keepAsking(2, () => answers.dispatchEvent(new Event('answer')));
const start = performance.now();
const child = spawn(command, args, { stdio: 'ignore', timeout: 10_000, killSignal: 'SIGKILL' });
const exited = once(child, 'exit');
const [outcome] = await Promise.race([exited, once(answers, 'answer')]);
console.log(performance.now() - start);
child.kill();
await exited;
process.exit(outcome === 0 || outcome instanceof Event ? 0 : 1);
