/** What the lab's BMCs share, and OpenIPMI's simulator. The Redfish one is in redfish.ts. */
import { writeFileSync } from 'node:fs';
import { createServer, type Server } from 'node:http';
import { join } from 'node:path';
import { defer, tempDir } from './cleanup.ts';
import { eventually } from './eventually.ts';
import { secretNamed } from './objects.ts';
import { freePort, type Host, local } from './process.ts';
import { tool } from './tools.ts';

export const LOGIN = { username: 'operator', password: 'pass;word' };
export const loginSecret = (stringData: object = LOGIN) => secretNamed('bmc', stringData);

export interface Chassis {
  isOn(): boolean;
  turn(on: boolean): void;
}

/** A chassis with nothing in it. */
export function emptyChassis(on = true) {
  const changes: string[] = [];
  function turn(to: boolean) {
    on = to;
    changes.push(on ? 'on' : 'off');
  }
  return { changes, isOn: () => on, turn };
}

export const closeLater = (server: Server) => defer(() => void server.close().closeAllConnections());

export async function startIpmi(chassis: Chassis, host: Host = local) {
  const dir = tempDir('ipmi');
  const [socket, script] = [join(dir, 'socket'), join(dir, 'chassis')];
  const port = await freePort();
  const bmc = { power: { address: `ipmi://127.0.0.1:${port}?cipher=3`, secret: 'bmc' }, boot: 'default' };
  const control = createServer(({ url = '' }, response) => {
    const [verb, what, value] = url.slice(1).split('/');
    if (verb === 'set' && what === 'power') chassis.turn(value === '1');
    if (verb === 'set' && what === 'boot') bmc.boot = value;
    response.end(verb === 'get' ? `${what}:${what === 'boot' ? bmc.boot : Number(chassis.isOn())}\n` : '');
  });
  closeLater(control.listen(socket));
  writeFileSync(
    script,
    `#!/bin/sh\nexec curl -fsS --noproxy '*' --unix-socket ${socket} "http://chassis/$1/$2/$3"\n`,
    { mode: 0o755 },
  );
  writeFileSync(
    join(dir, 'lan.conf'),
    `name "bmc"
set_working_mc 0x20
startlan 1
  addr 127.0.0.1 ${port}
  priv_limit admin
${['callback', 'user', 'operator', 'admin'].map((level) => `  allowed_auths_${level} md5`).join('\n')}
  guid a123456789abcdefa123456789abcdef
endlan
chassis_control "${script}"
user 2 true "${LOGIN.username}" "${LOGIN.password}" admin 10 md5
`,
  );
  writeFileSync(
    join(dir, 'sim.emu'),
    'mc_setbmc 0x20\nmc_add 0x20 0 no-device-sdrs 0x23 9 8 0x9f 0x1291 0xf02 persist_sdr\nsel_enable 0x20 1000 0x0a\nmc_enable 0x20\n',
  );
  const sim = host.start([tool('ipmi_sim'), '-c', 'lan.conf', '-f', 'sim.emu', '-s', '.', '-n'], {
    cwd: dir,
  });
  await eventually(async () => (await host.run(['ss', '-uln'])).includes(`:${port} `));
  return Object.assign(bmc, { sim });
}
