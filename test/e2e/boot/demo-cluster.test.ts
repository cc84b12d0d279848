import { stripVTControlCharacters } from 'node:util';
import { expect, test } from 'vitest';
import { isolated } from '../../lab/privileged.ts';
import { local, script } from '../../lab/process.ts';
import { BOOT_TIMEOUT_MS } from '../../lab/qemu.ts';

test(
  'with a cluster, a blank box is installed while the API server is down, becomes a Ready Node, and is reinstalled',
  async () => {
    const { code, stdout, stderr } = await local.attempt(
      isolated(script('test/e2e/demo/demo.ts', '--cluster', '--reinstall')),
    );
    expect({ code, stderr }, stdout).toEqual({ code: 0, stderr: '' });
    const [, , applied, installed, edited, pruned, joined, reinstalled] =
      stripVTControlCharacters(stdout).split(/^\d\. /m);

    expect(applied).toMatch(/pxemachine\S+\/till-2[^]*secret\/till-2-boot/);
    expect(installed).toMatch(/till-1 +installing[^]*till-1 +installed/);
    expect(edited).toMatch(/cluster.*unreachable/i);
    expect(pruned).toMatch(/^ +till-1$[^]*secret\/till-1-boot/m);
    expect(pruned).not.toContain('/till-2');

    const nodeAndMachine = /till-1 +Ready .* v1\.\d+[^]*till-1 +demo-cluster .*Ready/;
    expect(joined).toMatch(nodeAndMachine);
    const [, tokenId] = /system:bootstrap:(\w+) .*Approved,Issued/.exec(joined)!;
    expect(applied).toContain(`secret/bootstrap-token-${tokenId}`);

    expect(reinstalled).toMatch(/till-1 +installing[^]*till-1 +installed/);
    expect(reinstalled).toMatch(nodeAndMachine);
  },
  8 * BOOT_TIMEOUT_MS,
);
