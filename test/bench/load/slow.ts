/** `slow.ts URL COUNT`: downloads at 16 KB a second on each connection, for five minutes at most. */
import { get } from 'node:http';

const [url, count] = process.argv.slice(2);
let begun = 0;
for (let n = 0; n < Number(count); n++) {
  get(url, { agent: false }, (response) => {
    if (response.statusCode !== 200) throw new Error(`the server says ${response.statusCode}`);
    setInterval(() => response.read(16_384), 1000);
    if (++begun === Number(count)) console.log('all have begun');
  });
}
setTimeout(() => process.exit(), 300_000);
