/** The servers that pxelet is measured against, each set up to be as fast as it can. */
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { defer, tempDir } from '../lab/cleanup.ts';
import { eventually } from '../lab/eventually.ts';
import type { Host, Process } from '../lab/process.ts';
import { tool } from '../lab/tools.ts';

async function listening(host: Host, port: number, argv: string[]): Promise<Process> {
  const server = host.start(argv);
  // A peer that changes its user loses the parent-death signal, and nginx's workers outlive a SIGKILL.
  defer(() => server.stop());
  await eventually(
    async () => !server.running() || (await host.run(['ss', '-Hltun', `sport = :${port}`])) !== '',
  );
  if (!server.running()) throw new Error(`${argv[0]} ended:\n${server.output()}`);
  return server;
}

/** Resolves once it listens on the port. */
export function startDnsmasq(host: Host, port: number, options: string[]): Promise<Process> {
  const alone = ['--keep-in-foreground', '--conf-file=/dev/null', '--pid-file', '--port=0', '--user=root'];
  const quiet = ['--log-facility=/dev/null', '--quiet-dhcp', '--quiet-tftp'];
  return listening(host, port, [tool('dnsmasq'), ...alone, ...quiet, ...options]);
}

export function startAtftpd(host: Host, folder: string): Promise<Process> {
  const alone = ['--daemon', '--no-fork', '--user=root.root', '--logfile=/dev/null', '--verbose=0'];
  return listening(host, 69, [tool('atftpd'), ...alone, '--maxthread=1000', folder]);
}

export function startNginx(host: Host, folder: string): Promise<Process> {
  const dir = tempDir('nginx');
  const config = join(dir, 'nginx.conf');
  writeFileSync(
    config,
    `daemon off; user root; pid ${dir}/pid; worker_processes auto;
    events { worker_connections 2048; }
    http { access_log off; sendfile on; tcp_nopush on; server { listen 80; root ${folder}; } }`,
  );
  return listening(host, 80, [tool('nginx'), '-e', 'stderr', '-c', config]);
}
