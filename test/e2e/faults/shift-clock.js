/** For `node --import`: shifts the date by the milliseconds in the file $CLOCK_SHIFT, which SIGUSR2 has it read again. */
import { readFileSync } from 'node:fs';
import process from 'node:process';

const read = () => Number(readFileSync(process.env.CLOCK_SHIFT, 'utf8'));
let shiftMs = read();
process.on('SIGUSR2', () => (shiftMs = read()));

const realNow = Date.now;
Date.now = () => realNow() + shiftMs;
globalThis.Date = new Proxy(Date, {
  construct: (target, args, newTarget) =>
    Reflect.construct(target, args.length ? args : [Date.now()], newTarget),
});
