/** The load clients are in C: one in Node would be slower than the servers that it measures. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { tempDir } from '../lab/cleanup.ts';
import { type Host, local } from '../lab/process.ts';
import type { Sample } from './row.ts';

export const COMPILER = { gcc: 'gcc', 'libc6-dev': '/usr/include/stdio.h' };

const TICKS_PER_SECOND = 100;

/** The CPU time of a process and its children, such as nginx's workers. */
export function cpuSeconds(pid: number): number {
  const fields = readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ')[1].split(' ');
  const children = readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8').match(/\d+/g) ?? [];
  const own = (Number(fields[11]) + Number(fields[12])) / TICKS_PER_SECOND;
  return children.reduce((sum, child) => sum + cpuSeconds(Number(child)), own);
}

/** Compiles a client. The result runs it on a host against the server that has this process id. */
export async function loadClient(name: 'tftp' | 'http' | 'dhcp') {
  const program = join(tempDir('load'), name);
  const source = fileURLToPath(new URL(`load/${name}.c`, import.meta.url));
  await local.run(['gcc', '-O2', '-fno-strict-aliasing', '-Wall', '-pthread', '-o', program, source]);
  return async (host: Host, serverPid: number, args: (string | number)[]): Promise<Sample> => {
    const before = cpuSeconds(serverPid);
    const { code, stdout, stderr } = await host.attempt([program, ...args.map(String)]);
    if (code !== 0)
      throw new Error(`the ${name} load client failed: ${stderr || 'it ran out of time, or was stopped'}`);
    const { seconds, ...figures } = JSON.parse(stdout);
    return { value: seconds, serverCpuSeconds: cpuSeconds(serverPid) - before, ...figures };
  };
}

/** `VmRSS` is the resident memory now, and `VmHWM` the most that it has been. */
export function memoryMiB(pid: number, field: 'VmRSS' | 'VmHWM'): number {
  return (
    Number(new RegExp(`${field}:\\s+(\\d+)`).exec(readFileSync(`/proc/${pid}/status`, 'utf8'))![1]) / 1024
  );
}
